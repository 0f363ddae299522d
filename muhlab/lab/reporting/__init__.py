"""Running notebooks: as a report of linked pages, or in JupyterLab."""
