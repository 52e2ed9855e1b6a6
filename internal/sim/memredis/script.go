package memredis

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"

	"github.com/throughline/throughline/backend/cache/redis/link"
)

// Run runs a script, and replies as a link.Caller does. It panics if the script
// has a mistake, which as a refusal would pass for an outage.
func (s *Server) Run(call link.Call) ([]string, error) {
	if s.interpreter == nil {
		s.interpreter = newInterpreter(s.call)
	}
	s.wrote = false
	return flattened(s.interpreter.run(call))
}

type interpreter struct{ *lua.LState }

func newInterpreter(call func(command []string) reply) *interpreter {
	l := lua.NewState(lua.Options{SkipOpenLibs: true, CallStackSize: 32, RegistrySize: 256, RegistryMaxSize: 1 << 16})
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		l.Push(l.NewFunction(open))
		l.Call(0, 0)
	}
	function := func(f func() reply) lua.LGFunction {
		return func(*lua.LState) int {
			l.Push(f().toLua(l))
			return 1
		}
	}
	l.SetGlobal("redis", l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"call": function(func() reply {
			r := call(arguments(l))
			if _, refused := r.(refusal); refused {
				l.Error(r.toLua(l), 0)
			}
			return r
		}),
		"error_reply": function(func() reply { return refusal(l.CheckString(1)) }),
		"sha1hex": function(func() reply {
			sum := sha1.Sum([]byte(l.CheckString(1)))
			return bulk(hex.EncodeToString(sum[:]))
		}),
	}))
	return &interpreter{l}
}

func arguments(l *lua.LState) []string {
	args := make([]string, l.GetTop())
	for i := range args {
		if number, ok := l.Get(i + 1).(lua.LNumber); ok {
			args[i] = strconv.FormatFloat(float64(number), 'f', -1, 64)
		} else {
			args[i] = l.CheckString(i + 1)
		}
	}
	return args
}

func (in *interpreter) run(call link.Call) reply {
	in.SetGlobal("KEYS", in.list(call.Keys))
	in.SetGlobal("ARGV", in.list(call.Args))
	in.Push(in.NewFunctionFromProto(compile(call.Script)))
	err := in.PCall(0, 1, nil)
	if err == nil {
		defer in.Pop(1)
		return fromLua(in.Get(-1))
	}
	if raised, ok := errors.AsType[*lua.ApiError](err); ok && raised.Object.Type() == lua.LTTable {
		return fromLua(raised.Object)
	}
	panic(fmt.Sprintf("script %s: %v", call.Script.Name, err))
}

func (in *interpreter) list(texts []string) *lua.LTable {
	t := in.CreateTable(len(texts), 0)
	for _, text := range texts {
		t.Append(lua.LString(text))
	}
	return t
}

// compiled holds *lua.FunctionProtos by their script's Hash, for all servers.
var compiled sync.Map

func compile(script *link.Script) *lua.FunctionProto {
	if proto, ok := compiled.Load(script.Hash); ok {
		return proto.(*lua.FunctionProto)
	}
	statements, err := parse.Parse(strings.NewReader(script.Source), script.Name)
	if err != nil {
		panic(err)
	}
	proto, err := lua.Compile(statements, script.Name)
	if err != nil {
		panic(err)
	}
	compiled.Store(script.Hash, proto)
	return proto
}
