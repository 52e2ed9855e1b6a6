package cli

type healthcheckCmd struct{}

func (healthcheckCmd) Run() error { return nil }
