# The paper's.
optimizer: sgd
