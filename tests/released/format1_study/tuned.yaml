# Settings chosen by `retta tune`. To run them, add the word tuned=FILE to a command.
command: retta tune method=tent corruption=saturate lr=0.01,0.1 samples=16 batch_size=8 output=tuning
selected_on: [saturate]
methods:
- with: [method=tent, batch_size=8]
  defaults: [model=pocket_bn, data=pocket, scenario=mild]
  chosen: [lr=0.01]
  accuracy: 75.0
  trials: 2
  at_edge: [lr]
