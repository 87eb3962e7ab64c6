name: batch_size_1
_target_: retta.streams.scenario.Scenario
batch_size: 1
wild: true  # DeYO filters less in the "wild" scenarios
order: shuffled
