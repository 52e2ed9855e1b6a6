package cache

import (
	"embed"
	"fmt"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var sources embed.FS

var (
	connectScript    = script("connect")
	raiseScript      = script("raise")
	renewScript      = script("renew")
	leaseScript      = script("lease")
	fillScript       = script("fill")
	fenceScript      = script("fence")
	extendScript     = script("extend")
	claimScript      = script("claim")
	appendScript     = script("append")
	repinScript      = script("repin")
	readScript       = script("read")
	settleScript     = script("settle")
	reloadScript     = script("reload")
	enlistScript     = script("enlist")
	reopenScript     = script("reopen")
	trustScript      = script("trust")
	invalidateScript = script("invalidate")
)

func script(name string) *redis.Script {
	return redis.NewScript(fmt.Sprintf("local HOLDER_MEMORY = %d\n%s%s", holderMemory.Milliseconds(), source("prelude"), source(name)))
}

func source(name string) string {
	text, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}
