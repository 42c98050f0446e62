"""The ASV suite. ASV imports everything in this directory."""
