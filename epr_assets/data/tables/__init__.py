"""Tables that people bring, read as text, and the CSV files that we write for them."""
