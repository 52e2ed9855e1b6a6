CREATE TABLE IF NOT EXISTS throughline_outbox (id bigint unsigned PRIMARY KEY, source varchar(255), old_keys longtext, new_keys longtext, format_1 smallint) ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;;
CREATE TABLE IF NOT EXISTS throughline_watched (source varchar(255) PRIMARY KEY, fingerprint varchar(255), format_1 smallint) ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;;
CREATE TABLE IF NOT EXISTS throughline_follower (id integer PRIMARY KEY, holder varchar(255), expires bigint, format_1 smallint) ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;;
CREATE TRIGGER `{database}`.`{prefix}8428cd935d36` AFTER INSERT ON `{database}`.`users` FOR EACH ROW BEGIN
  DECLARE o, n longtext CHARACTER SET ascii;
  DECLARE changed boolean DEFAULT TRUE;
  DECLARE CONTINUE HANDLER FOR 1142, 1146 BEGIN END;
  BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION SET o = NULL, n = NULL;
    SET n = CONCAT('', CASE WHEN NEW.`id` IS NULL THEN '6964,' ELSE coalesce(CONCAT('6964=', IF(LENGTH(CONCAT(NEW.`id` + 0)) > 4096, NULL, HEX(CONCAT(NEW.`id` + 0))), ','), '') END, CASE WHEN NEW.`email` IS NULL THEN '656d61696c,' ELSE coalesce(CONCAT('656d61696c=', IF(LENGTH(CONVERT(NEW.`email` USING utf8mb4)) > 4096, NULL, HEX(CONVERT(NEW.`email` USING utf8mb4))), ','), '') END);
  END;
  IF changed THEN
    INSERT INTO `{database}`.`throughline_outbox` (id, source, old_keys, new_keys) VALUES (UUID_SHORT(), '{database}.users', o, n);
  END IF;
END;;
CREATE TRIGGER `{database}`.`{prefix}c6673afbe9bd` AFTER UPDATE ON `{database}`.`users` FOR EACH ROW BEGIN
  DECLARE o, n longtext CHARACTER SET ascii;
  DECLARE changed boolean DEFAULT TRUE;
  DECLARE CONTINUE HANDLER FOR 1142, 1146 BEGIN END;
  BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION SET o = NULL, n = NULL;
    SET o = CONCAT('', CASE WHEN OLD.`id` IS NULL THEN '6964,' ELSE coalesce(CONCAT('6964=', IF(LENGTH(CONCAT(OLD.`id` + 0)) > 4096, NULL, HEX(CONCAT(OLD.`id` + 0))), ','), '') END, CASE WHEN OLD.`email` IS NULL THEN '656d61696c,' ELSE coalesce(CONCAT('656d61696c=', IF(LENGTH(CONVERT(OLD.`email` USING utf8mb4)) > 4096, NULL, HEX(CONVERT(OLD.`email` USING utf8mb4))), ','), '') END), n = CONCAT('', CASE WHEN NEW.`id` IS NULL THEN '6964,' ELSE coalesce(CONCAT('6964=', IF(LENGTH(CONCAT(NEW.`id` + 0)) > 4096, NULL, HEX(CONCAT(NEW.`id` + 0))), ','), '') END, CASE WHEN NEW.`email` IS NULL THEN '656d61696c,' ELSE coalesce(CONCAT('656d61696c=', IF(LENGTH(CONVERT(NEW.`email` USING utf8mb4)) > 4096, NULL, HEX(CONVERT(NEW.`email` USING utf8mb4))), ','), '') END);
  END;
  IF changed THEN
    INSERT INTO `{database}`.`throughline_outbox` (id, source, old_keys, new_keys) VALUES (UUID_SHORT(), '{database}.users', o, n);
  END IF;
END;;
CREATE TRIGGER `{database}`.`{prefix}827f376328a8` AFTER DELETE ON `{database}`.`users` FOR EACH ROW BEGIN
  DECLARE o, n longtext CHARACTER SET ascii;
  DECLARE changed boolean DEFAULT TRUE;
  DECLARE CONTINUE HANDLER FOR 1142, 1146 BEGIN END;
  BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION SET o = NULL, n = NULL;
    SET o = CONCAT('', CASE WHEN OLD.`id` IS NULL THEN '6964,' ELSE coalesce(CONCAT('6964=', IF(LENGTH(CONCAT(OLD.`id` + 0)) > 4096, NULL, HEX(CONCAT(OLD.`id` + 0))), ','), '') END, CASE WHEN OLD.`email` IS NULL THEN '656d61696c,' ELSE coalesce(CONCAT('656d61696c=', IF(LENGTH(CONVERT(OLD.`email` USING utf8mb4)) > 4096, NULL, HEX(CONVERT(OLD.`email` USING utf8mb4))), ','), '') END);
  END;
  IF changed THEN
    INSERT INTO `{database}`.`throughline_outbox` (id, source, old_keys, new_keys) VALUES (UUID_SHORT(), '{database}.users', o, n);
  END IF;
END;;
INSERT IGNORE INTO throughline_watched (source) VALUES ('{database}.users')
