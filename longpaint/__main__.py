import sys

from longpaint.cli.main import main

sys.exit(main())
