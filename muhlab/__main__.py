from muhlab.cli import main

raise SystemExit(main())
