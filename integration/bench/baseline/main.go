// Baseline is the proxy that one would write in an afternoon, for the benchmark
// to compare with: one prepared statement for each request, and cache-aside.
//
//	baseline LISTEN_ADDR POSTGRES_URL REDIS_ADDR
package main

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	_ "github.com/lib/pq"
	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"
)

const connections = 50 // one for each of the benchmark's clients

type server struct {
	redis        *redis.Client
	load, upsert *sql.Stmt
}

func main() {
	db := must(sql.Open("postgres", os.Args[2]))
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	s := server{
		redis:  redis.NewClient(&redis.Options{Addr: os.Args[3], PoolSize: connections}),
		load:   must(db.Prepare("SELECT v FROM kv WHERE id = $1")),
		upsert: must(db.Prepare("INSERT INTO kv (id, v) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET v = $2")),
	}
	log.Fatal(redcon.ListenAndServe(os.Args[1], s.handle, nil, nil))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func (s server) handle(conn redcon.Conn, cmd redcon.Command) {
	var err error
	switch name := strings.ToUpper(string(cmd.Args[0])); {
	case name == "GET" && len(cmd.Args) == 2:
		err = s.get(conn, string(cmd.Args[1]))
	case name == "SET" && len(cmd.Args) == 3:
		err = s.set(conn, string(cmd.Args[1]), string(cmd.Args[2]))
	default:
		err = errors.New("unknown command")
	}
	if err != nil {
		conn.WriteError("ERR " + err.Error())
	}
}

func (s server) get(conn redcon.Conn, key string) error {
	ctx := context.Background()
	value, err := s.redis.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		if err = s.load.QueryRow(id(key)).Scan(&value); err == nil {
			err = s.redis.Set(ctx, key, value, 10*time.Minute).Err()
		}
	}
	if err == nil {
		conn.WriteBulkString(value)
	}
	return err
}

func (s server) set(conn redcon.Conn, key, value string) error {
	_, err := s.upsert.Exec(id(key), value)
	if err == nil {
		err = s.redis.Del(context.Background(), key).Err()
	}
	if err == nil {
		conn.WriteString("OK")
	}
	return err
}

func id(key string) string { return strings.TrimPrefix(key, "kv:") }
