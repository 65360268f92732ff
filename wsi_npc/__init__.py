"""wsi-npc."""
