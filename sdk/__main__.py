from sagastream.cli import main

main(prog_name="sagastream")
