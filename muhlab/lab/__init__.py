"""Everything around the kernels: measuring, showing, tuning, porting and reporting."""
