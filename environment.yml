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
  - cupy-core>=14
  - cuda-cudart
  - cuda-cudart-dev  # CuPy's float16 kernels include its cuda_fp16.h
  - cuda-nvrtc
  - jupyterlab
  - matplotlib-base
  - ml_dtypes!=0.7.0
  - numpy
  - pandas
  - papermill
  - pip
  - pip:
      - -e .
      - cuda-cccl==1.2.1  # CUB as a peer. conda-forge's package of this name is the toolkit's older CUB
