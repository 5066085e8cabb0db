# Orthogonal steps for the backbone's matrices, and SGD for all else.
optimizer: muon
