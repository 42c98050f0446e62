"""Data sources. Each presents its rows as `Chunk`s, the only form of input that the algorithms see."""
