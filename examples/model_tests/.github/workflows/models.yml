# Copy this folder's contents to the root of a repository, and add a requirements.txt that
# installs pytest and deepxplore-py, such as by the path or git address of your clone.
name: Model tests

on:
  push:
  pull_request:
  schedule:
    - cron: "0 3 * * *"

permissions:
  contents: read

jobs:
  models:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -r requirements.txt
      - name: The same search for every change
        if: github.event_name != 'schedule'
        run: pytest --junitxml=junit.xml
      - name: A new and harder search every night
        if: github.event_name == 'schedule'
        run: pytest --junitxml=junit.xml --deepxplore-effort=thorough --deepxplore-seed="$GITHUB_RUN_NUMBER"
      - name: Keep the reports, and the inputs to commit
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: deepxplore
          include-hidden-files: true
          path: |
            .deepxplore/runs/*/report.html
            corpus/
            junit.xml
