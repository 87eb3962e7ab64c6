# The tables and figures, from the ledgers and the kept answers. `make results` runs this file.
cd results
rm -rf runs/kept && mkdir -p runs/kept
for archive in answers/*.tar.xz; do tar --extract --file "$archive" --directory runs/kept; done

retta report runs/kept/resnet50_noise --table rounds --format markdown --output resnet50_noise.md --figures runs/figures --draw balance
retta report runs/kept/resnet50_noise --against DeYO --format markdown --output resnet50_noise_against_deyo.md
retta report runs/kept/resnet50_noise --against 'DeYO + TCC' --format markdown --output resnet50_noise_against_tcc.md
cp runs/figures/balance.png lambda1.png
cp runs/figures/balance-2.png share.png

retta report cells/vit_tiny_collapse.csv --table accuracy --metric collapsed --format markdown --output collapses.md
retta report cells/vit_tiny_collapse.csv --against DeYO --format markdown --output collapses_against_deyo.md

retta report cells/vit_tiny_continual.csv --table tables/vit_tiny.yaml --format markdown --output vit_tiny.md
retta report runs/kept/vit_tiny_continual --against DeYO --format markdown --output vit_tiny_against_deyo.md --figures runs/figures --draw differences
cp runs/figures/differences.png vit_tiny_against_deyo.png

retta report runs/kept/clip_imagenet --against Source --format markdown --output clip.md

retta report cells/generated.csv --table accuracy --format markdown --output generated.md

retta report cells/cifar10.csv cells/pacs.csv cells/group_norm.csv --table tables/small_networks.yaml --format markdown --output small_networks.md
retta report cells/cifar10.csv cells/pacs.csv cells/group_norm.csv --table tables/against_source.yaml --format markdown --output against_source.md --figures runs/figures --draw differences
retta report cells/cifar10.csv cells/pacs.csv --table tables/against_norm.yaml --format markdown --output against_norm.md
retta report cells/cifar10.csv cells/pacs.csv cells/group_norm.csv --table tables/against_roid.yaml --format markdown --output against_roid.md
cp runs/figures/differences-against_source.png against_source.png
