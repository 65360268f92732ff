"""Feature files as CLAM, TRIDENT and STAMP keep them."""
