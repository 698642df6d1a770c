#!/usr/bin/env bash
# An installed command trains one of ONNX's test models under mpirun: train_on_two_ranks.sh DOPPIO
set -euo pipefail
doppio=$1
sample=/usr/share/libonnx-testdata/data/pytorch-converted/test_Linear
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
mpirun --oversubscribe -n 2 "$doppio" train "$sample/model.onnx" "$sample/test_data_set_0/input_0.pb" \
  --targets "$sample/test_data_set_0/output_0.pb" --output "$scratch/out.onnx" --profile "$scratch/trace.json"
grep -q mpi_all_reduce "$scratch/trace.json"
