package testserver

import "testing"

func TestMySQLRestarts(t *testing.T) {
	server := StartMySQL(t)
	server.NewDatabase(t, "CREATE TABLE kept (id int)")
	server.Kill()
	if listening(server.Addr) {
		t.Fatal("a killed server accepts connections")
	}
	server.Start()
	check(t, server.exec("test1", "SELECT * FROM kept"))
}
