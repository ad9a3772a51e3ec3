from flaxcls.cli import run

run()
