# conda env create -f environment.yml && conda activate muhlab && muhlab report
# For CUDA 12, change cuda-version. On a card that is not NVIDIA's, follow docs/bi-v100.md instead.
name: muhlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - cxx-compiler
  - cuda-version=13
  - cupy-core
  - cuda-cudart
  - cuda-nvrtc
  - jupyterlab
  - matplotlib-base
  - ml_dtypes
  - numpy
  - pandas
  - papermill
  - pip
  - pip:
      - -e .
