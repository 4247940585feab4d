"""Files of arrays, which hold images or features with their labels."""
