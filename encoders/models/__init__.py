"""A network with its preprocessing, which embeds, streams, loads and saves."""
