name: label_shift
_target_: retta.streams.scenario.Scenario
batch_size: 64
wild: true  # DeYO filters less in the "wild" scenarios
order: label_shift
imbalance: 500000  # the papers' "infinite" ratio
