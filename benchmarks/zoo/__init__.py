"""Sound and faulty builds of six networks, and how well each method tells them apart."""
