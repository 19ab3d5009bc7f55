#!/bin/sh
# Trains the bundled models, and puts them in the package. About three and a half hours on one core.
# Usage: recipes/bundle.sh DATA RUNS, where DATA holds hrsc, nwpu, dior, dota and ssdd. It resumes.
set -eu
data=$1 runs=$2 here=$(dirname "$0")

aerial() {
    aslant train "$data/nwpu" "$data/hrsc" "$data/dior" "$data/dota" \
        --recipe "$here/aerial.toml" --resume "$@"
}
# The first stage and the teacher: more augmentation, and every object weighed alike
early() {
    aerial --set crowd_discount=0 --set zoom=1.8 --set colour=0.3 --set degrade=0.6 \
        --set false_colour=0.15 --set int8=false --set validations=1 \
        --set 'favour={plane=1.5,ship=1.2,vehicle=1.5,baseball-diamond=0.5,tennis-court=0.7}' "$@"
}
radar() {
    aslant train "$data/ssdd" --recipe "$here/sar-ships.toml" --resume "$@"
}

early -o "$runs/first" --set steps=8700
early -o "$runs/teacher" --set steps=5100 --set backbone=resnet18.a1_in1k --set neck_width=96 \
    --set batch=8 --set learning_rate=0.005 --set backbone_rate=0.6
aslant export "$runs/teacher" -o "$runs/teacher.onnx" --int8 --calibrate "$data/dior"
aerial -o "$runs/aerial" --model "$runs/first" --set steps=22000 --set learning_rate=0.008 \
    --set teacher="$runs/teacher.onnx" --set validations=5

radar -o "$runs/sar-first" --set steps=11000 --set zoom=1.5 --set degrade=0.3
radar -o "$runs/sar-ships" --model "$runs/sar-first" --set steps=9000 --set learning_rate=0.005 \
    --set train_on=train,val --set validations=1

for name in aerial sar-ships; do
    cp "$runs/$name/model.onnx" "$here/../src/aslant/bundled/$name.onnx"
    aslant export "$runs/$name" -o "$here/../src/aslant/bundled/$name.safetensors"
done
