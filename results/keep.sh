# Pack what a ledger lacks, each input's answer and the traces: bash results/keep.sh STUDY...
for study; do
    tar --create --xz --file "results/answers/$study.tar.xz" --directory results/runs \
        --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
        --exclude='.*' --exclude=logits.json --exclude=status.json "$study"
done
