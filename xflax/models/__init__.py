"""Flax NNX models, and their exchange with Hugging Face folders. They know nothing of meshes."""
