"""Data set objects: torchvision's, Hugging Face's or a user's own."""
