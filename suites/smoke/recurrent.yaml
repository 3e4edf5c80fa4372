suite: smoke
tests:
  - {name: rnn, op: RNN, inputs: [[3, 2, 7], [1, 5, 7], [1, 5, 5], [1, 10]], attrs: {hidden_size: 5}}
  - {name: gru, op: GRU, inputs: [[3, 2, 7], [1, 15, 7], [1, 15, 5], [1, 30]], attrs: {hidden_size: 5}}
  - {name: lstm, op: LSTM, inputs: [[3, 2, 7], [1, 20, 7], [1, 20, 5], [1, 40]], attrs: {hidden_size: 5}}
