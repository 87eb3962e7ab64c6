# The benchmarks' tables and figures, from the ledgers. `make results` runs this file.
cd results

retta report cells/cifar10.csv cells/pacs.csv cells/group_norm.csv --table tables/ranking.yaml --format markdown --output ranking.md
retta report cells/cifar10.csv cells/pacs.csv cells/group_norm.csv --table tables/against_source.yaml --format markdown --output against_source.md --figures runs/figures --draw differences
retta report cells/cifar10.csv cells/pacs.csv --table tables/against_norm.yaml --format markdown --output against_norm.md
retta report cells/cifar10.csv cells/pacs.csv cells/group_norm.csv --table tables/against_roid.yaml --format markdown --output against_roid.md
retta report cells/group_norm_collapse.csv --table summary --format markdown --output collapse.md

retta report cells/cifar10.csv cells/pacs.csv cells/group_norm_ssm.csv --table tables/study.yaml --format markdown --output study.md --figures runs/figures --draw differences
retta report cells/cifar10.csv cells/pacs.csv cells/group_norm_ssm.csv --table tables/study_against_tcc.yaml --format markdown --output study_against_tcc.md
retta report cells/cifar10.csv cells/pacs.csv cells/group_norm_ssm.csv --table tables/cosines.yaml --format markdown --output cosines.md
retta report cells/ssm_follow_up.csv --table tables/follow_up.yaml --format markdown --output follow_up.md

cp runs/figures/differences-against_source.png against_source.png
cp runs/figures/differences-study.png study.png
