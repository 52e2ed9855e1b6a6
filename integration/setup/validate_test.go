package setup_test

import "testing"

func validate(t *testing.T, file string) {}
