"""File formats that both sensors read, and outputs that appear whole or not at all."""
