# The recipe's own. What is set here replaces the same setting in each stage's optimization.
{}
