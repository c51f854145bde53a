# make dist && rattler-build build --recipe packaging/conda
#
# The base has the reference's name and version, so that conda-forge's openmpi takes it in the reference's place.
context:
  version: 0.1.0
  api_version: 1.8.0

recipe:
  name: plenum
  version: ${{ version }}

source:
  path: ../../target/dist/plenum-${{ version }}.tar.gz

outputs:
  - package:
      name: ucc
      version: ${{ api_version }}
    build:
      string: plenum_${{ version | replace('.', '_') }}_0
      script: make install notices PLUGINS=ucp PREFIX="$PREFIX" CARGO_FLAGS=--frozen NOTICES=THIRD-PARTY-NOTICES
    requirements:
      build: ["${{ compiler('c') }}", "${{ stdlib('c') }}", "${{ compiler('rust') }} >=1.89", make]
      run: [ucx >=1.13]
      run_exports: ["ucc >=${{ api_version }},<2"]
    tests:
      - script:
          - ucc_perftest --ranks 2 -b 1 -e 1K
          - plenum info | grep 'MPI layer:.*libplenum_mpi.so'
          - UCC_TLS=ucp UCX_NET_DEVICES=lo ucc_perftest --ranks 2 -b 1 -e 1K -n 10

  - package:
      name: plenum-cuda
    build:
      script: make install-tl-cuda install-tl-nccl notices PREFIX="$PREFIX" CARGO_FLAGS=--frozen NOTICES=THIRD-PARTY-NOTICES
    requirements:
      build: ["${{ compiler('c') }}", "${{ stdlib('c') }}", "${{ compiler('rust') }} >=1.89", make]
      run: ["${{ pin_subpackage('ucc', exact=True) }}", nccl]
    tests:
      - script: plenum info | grep libplenum_tl_cuda.so

about:
  summary: Plenum, a collective communication library with the UCC interface
  license: BSD-3-Clause
  license_file: [LICENSE, THIRD-PARTY-NOTICES]
