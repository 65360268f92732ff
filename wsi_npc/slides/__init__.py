"""Finding, opening and reading whole-slide images."""
