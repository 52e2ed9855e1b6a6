mappings:
  - {key: "name:{id}", table: users, value: name, ttl: 1h}
  - {key: "count:{id}", table: counters, value: n, write: behind, on_delete: row}
  - {key: "label:{id}", table: counters, value: label}
