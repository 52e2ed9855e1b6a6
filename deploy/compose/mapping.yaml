# The mapping file of compose.yaml. After an edit: docker compose kill -s HUP proxy

database: postgres://postgres@postgres/shop # the password is in PGPASSWORD
redis: redis://redis:6379
changes: log # follow writes made with plain SQL too

users:
  - password: "${APP_PASSWORD}"

mappings:
  - {key: "user:{id}", table: users, columns: [id, name, email, visits]}
  - {key: "user:{id}:name", table: users, value: name}
  - {key: "user:{id}:visits", table: users, value: visits}
  - {key: "email:{email}", table: users, value: id, read_only: true}
  - {key: "product:{id}", table: products, read_only: true}
  - {key: "stock:{id}", table: products, value: stock, min: 0}
