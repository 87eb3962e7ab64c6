name: mild
_target_: retta.streams.scenario.Scenario
batch_size: ${oc.select:model.tuned.batch_size,64}
wild: false  # DeYO filters less in the "wild" scenarios
order: shuffled  # or listed: the order of data.list or of a manifest
