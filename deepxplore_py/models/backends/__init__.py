"""One file or folder for each runtime. No other code imports their frameworks."""
