from pbgnet.cli import program

program()
