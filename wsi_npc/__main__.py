from wsi_npc.cli import main

main()
