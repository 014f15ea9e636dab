"""One reader for each of audio, images, arrays, text and tables."""
