import sys

from flaxcls.cli import main

sys.exit(main())
