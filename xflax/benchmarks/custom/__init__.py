"""Users' own data, in a folder or on the Hugging Face hub."""
