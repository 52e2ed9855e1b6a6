CREATE TABLE `counters` (
  `id` bigint(20) NOT NULL,
  `n` bigint(20) NOT NULL DEFAULT 0,
  `label` varchar(40) DEFAULT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `label` (`label`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `counters` VALUES
(1,105,'taken'),
(2,0,NULL),
(4,0,NULL);
CREATE TABLE `throughline_applied` (
  `writer` bigint(20) NOT NULL,
  `last_record` bigint(20) NOT NULL,
  `format_1` smallint(6) DEFAULT NULL,
  PRIMARY KEY (`writer`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `throughline_applied` VALUES
(0,0,NULL),
(848816052520854719,1,NULL),
(2755723987612228885,1,NULL);
CREATE TABLE `throughline_binlog` (
  `id` int(11) NOT NULL,
  `log_file` longtext NOT NULL,
  `log_offset` bigint(20) NOT NULL,
  `event_size` bigint(20) NOT NULL,
  `event_crc` bigint(20) NOT NULL,
  `writes` bigint(20) NOT NULL,
  `format_1` smallint(6) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `throughline_binlog` VALUES
(1,'binlog.000001',14881,31,1258963636,7,NULL);
CREATE TABLE `throughline_dead_letter_parts` (
  `part` varchar(255) NOT NULL,
  `content` longblob NOT NULL,
  `format_1` smallint(6) DEFAULT NULL,
  PRIMARY KEY (`part`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `throughline_dead_letter_parts` VALUES
('1/0',0x02311338343838313630353235323038353437313902312C2B0F74657374312E636F756E74657273000109036964023200010110066C6162656C0674616B656E000101,NULL),
('2/0',0x6D65737361676520310A226576656E74732C20706172746974696F6E20302C206F66667365742030220A7B226265666F7265223A6E756C6C2C226166746572223A7B226964223A322C226E616D65223A22426561227D2C226F70223A2275222C22736F75726365223A7B226462223A227465737431222C227461626C65223A227573657273227D7D,NULL),
('3/0',0x086E616D657320311074657374312E757365727300720233,NULL);
CREATE TABLE `throughline_dead_letters` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `kind` varchar(255) NOT NULL,
  `size` bigint(20) NOT NULL,
  `error` longtext NOT NULL,
  `died` bigint(20) NOT NULL,
  `format_1` smallint(6) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=4 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `throughline_dead_letters` VALUES
(1,'write',67,'column label: duplicate entry for key label',1798589391381,NULL),
(2,'message',136,'the message is in the format debezium, and broker.format is canal',1798589391532,NULL),
(3,'invalidation',24,'refused by Redis: NOPERM this user has no permissions to access one of the keys used as arguments',1798589396759,NULL);
CREATE TABLE `throughline_epoch` (
  `id` int(11) NOT NULL,
  `mark` varchar(255) NOT NULL,
  `state` longtext NOT NULL,
  `format_1` smallint(6) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `throughline_epoch` VALUES
(1,'HXD47IPBFBWEMCEFFG3JI6WVM7','{\"kind\":0,\"shards\":[{\"epoch\":\"4OT4V43SB6OC7U5W\",\"phase\":\"off\"}]}',NULL);
CREATE TABLE `throughline_repairs` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `entries` longblob NOT NULL,
  `tries` bigint(20) NOT NULL,
  `due` bigint(20) NOT NULL,
  `format_1` smallint(6) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=4 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `throughline_repairs` VALUES
(2,0x086E616D657320311374657374312E636F756E74657273007202313074657374312E7468726F7567686C696E655F6170706C69656400721432373535373233393837363132323238383835,0,0,NULL),
(3,0x086E616D657320311074657374312E757365727300720231,0,0,NULL);
CREATE TABLE `users` (
  `id` bigint(20) NOT NULL,
  `name` varchar(40) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `users` VALUES
(1,'Ann'),
(2,'Bob'),
(3,'Cyd');
