# No callback: the prior stays uniform.
{}
