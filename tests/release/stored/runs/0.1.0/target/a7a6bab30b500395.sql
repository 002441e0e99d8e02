BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE batches (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	model TEXT, 
	"commit" TEXT, 
	precision TEXT, 
	endpoint TEXT NOT NULL, 
	input_file_id TEXT NOT NULL, 
	output_file_id TEXT, 
	error_file_id TEXT, 
	completion_window TEXT NOT NULL, 
	metadata TEXT, 
	defaults TEXT, 
	dataset TEXT, 
	errors TEXT, 
	dataset_state TEXT, 
	tally TEXT, 
	seed BIGINT, 
	output_expires_s INTEGER, 
	file_rows BIGINT, 
	retry_after_seq BIGINT, 
	retry_through_seq BIGINT, 
	deleted BOOLEAN DEFAULT '0' NOT NULL, 
	keeper_id TEXT, 
	keeper_expires_at DOUBLE, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	in_progress_at DOUBLE, 
	finalizing_at DOUBLE, 
	completed_at DOUBLE, 
	failed_at DOUBLE, 
	expired_at DOUBLE, 
	cancelling_at DOUBLE, 
	cancelled_at DOUBLE, 
	first_sent_at DOUBLE, 
	last_finished_at DOUBLE, 
	turn BIGINT DEFAULT '0' NOT NULL, 
	finish_seq BIGINT DEFAULT '0' NOT NULL, 
	total BIGINT DEFAULT '0' NOT NULL, 
	completed BIGINT DEFAULT '0' NOT NULL, 
	failed BIGINT DEFAULT '0' NOT NULL, 
	cancelled BIGINT DEFAULT '0' NOT NULL, 
	prompt_tokens BIGINT DEFAULT '0' NOT NULL, 
	cached_tokens BIGINT DEFAULT '0' NOT NULL, 
	completion_tokens BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "batches" VALUES(1,'batch_066385914e9d5022d7c969bec7','in_progress','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','/v1/chat/completions','file-066385914e0ae574a0297d1f51',NULL,NULL,'none',NULL,NULL,'{"seed":0,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"model":"tiny-llama","prompt_column":"topic","target":12,"near_duplicates":0.9}',NULL,'{"filename":"topics.csv","sha256":"b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa","format":"csv","columns":["topic","note"],"rows":12,"requests":12,"longest_prompt_bytes":8,"invalid_rows":0,"invalid_lines":[],"has_constraints":true,"has_logprobs":false,"prefix":"","notices":[]}','{}',0,NULL,16,NULL,NULL,0,'keeper_066385914d4394a9c15fa3e9a4',1.79827518392599606513e+09,1.79827517991199493409e+09,NULL,1.79827517995600986476e+09,NULL,NULL,NULL,NULL,NULL,NULL,1.79827517998200058935e+09,1.7982751805519833565e+09,2,3,16,3,0,0,75,0,7);
CREATE TABLE file_chunks (
	file_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (file_id, position), 
	FOREIGN KEY(file_id) REFERENCES files (id)
);
INSERT INTO "file_chunks" VALUES('file-066385914e0ae574a0297d1f51',0,X'746F7069632C6E6F74650A546F70696320302C6EC3A920300A546F70696320312C6EC3A920310A546F70696320322C6EC3A920320A546F70696320332C6EC3A920330A546F70696320342C6EC3A920340A546F70696320352C6EC3A920350A546F70696320362C6EC3A920360A546F70696320372C6EC3A920370A546F70696320382C6EC3A920380A546F70696320392C6EC3A920390A546F7069632031302C6EC3A92031300A546F7069632031312C6EC3A92031310A');
CREATE TABLE files (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	filename TEXT NOT NULL, 
	purpose TEXT NOT NULL, 
	bytes BIGINT DEFAULT '0' NOT NULL, 
	sha256 TEXT, 
	complete BOOLEAN DEFAULT '0' NOT NULL, 
	deleted BOOLEAN DEFAULT '0' NOT NULL, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "files" VALUES(1,'file-066385914e0ae574a0297d1f51','topics.csv','batch',183,'b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa',1,0,1.79827517990101122861e+09,NULL);
CREATE TABLE idempotency_keys (
	"key" TEXT NOT NULL, 
	request_hash TEXT NOT NULL, 
	object_ids TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "idempotency_keys" VALUES('871248b890e8ef1a3554f7c5833a9b1e003ed8fdb1c1d3714008fe635d13e34c','816396075fc0e82c2007f2717989ad9f4374fcab230bf19ddf88a721e2d4103b','["file-066385914e0ae574a0297d1f51"]',1.79827517990298271178e+09);
INSERT INTO "idempotency_keys" VALUES('b02e0a12bdaa4045e1ea2f4791aa168ef8766580ee7b19514e4a33ebe3abf27a','022ed1f6e7dde2e4a11e647c8a91c2fba7e594e5f115e98953385c2356943f17','["batch_066385914e9d5022d7c969bec7"]',1.79827517991400671003e+09);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	state TEXT NOT NULL, 
	seed BIGINT NOT NULL, 
	attempt BIGINT DEFAULT '0' NOT NULL, 
	crashes BIGINT DEFAULT '0' NOT NULL, 
	rescued BOOLEAN DEFAULT '0' NOT NULL, 
	cancel_requested BOOLEAN DEFAULT '0' NOT NULL, 
	queue TEXT, 
	message_id TEXT, 
	worker_id TEXT, 
	"commit" TEXT, 
	precision TEXT, 
	kernel TEXT, 
	created_at DOUBLE NOT NULL, 
	sent_at DOUBLE, 
	started_at DOUBLE, 
	finished_at DOUBLE, 
	batch_id TEXT, 
	row_index BIGINT, 
	finish_seq BIGINT, 
	verdict TEXT, 
	error_code TEXT, 
	custom_id TEXT, 
	fields TEXT, 
	request TEXT NOT NULL, 
	outcome TEXT, 
	timings TEXT, 
	error TEXT, 
	PRIMARY KEY (number), 
	CONSTRAINT ended_has_time CHECK ((state IN ('pending', 'sent', 'running')) = (finished_at IS NULL)), 
	CONSTRAINT completed_has_outcome CHECK (state <> 'completed' OR outcome IS NOT NULL), 
	CONSTRAINT failed_has_error CHECK (state <> 'failed' OR error IS NOT NULL), 
	CONSTRAINT running_has_worker CHECK (state <> 'running' OR worker_id IS NOT NULL), 
	CONSTRAINT known_state CHECK (state IN ('pending', 'sent', 'running', 'completed', 'failed', 'cancelled')), 
	FOREIGN KEY(batch_id) REFERENCES batches (id), 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'job_066385914f872a9c51bce6a9f1','tiny-llama','completed',509198678846778,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,1.79827518055500078196e+09,'batch_066385914e9d5022d7c969bec7',0,2,NULL,NULL,'"line-2-1"','{"topic":"Topic 0","note":"n\u00e9 0"}','{"max_tokens":512,"seed":509198678846778,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 0","as_user_turn":true}','{"choices":[{"text":"w22","token_ids":[89,20,20],"finish_reason":"stop","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":25,"completion_tokens":3,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.212147,"prefill_s":0.001433,"first_token_s":0.21358,"decode_s":0.203649,"total_s":0.417229,"tokens_per_s":9.820802}',NULL);
INSERT INTO "jobs" VALUES(2,'job_066385914f8761ceb21f522267','tiny-llama','running',520058715446414,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',1,NULL,NULL,NULL,'"line-3-1"','{"topic":"Topic 1","note":"n\u00e9 1"}','{"max_tokens":512,"seed":520058715446414,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 1","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(3,'job_066385914f8769ecd0b620a8a9','tiny-llama','running',295219962561363,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',2,NULL,NULL,NULL,'"line-4-1"','{"topic":"Topic 2","note":"n\u00e9 2"}','{"max_tokens":512,"seed":295219962561363,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 2","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'job_066385914f8774cb316279da22','tiny-llama','running',253732829590458,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',3,NULL,NULL,NULL,'"line-5-1"','{"topic":"Topic 3","note":"n\u00e9 3"}','{"max_tokens":512,"seed":253732829590458,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 3","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'job_066385914f877c0d36018e31e8','tiny-llama','running',46773835545221,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',4,NULL,NULL,NULL,'"line-6-1"','{"topic":"Topic 4","note":"n\u00e9 4"}','{"max_tokens":512,"seed":46773835545221,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 4","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(6,'job_066385914f878479b41a58df95','tiny-llama','running',463113774439169,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',5,NULL,NULL,NULL,'"line-7-1"','{"topic":"Topic 5","note":"n\u00e9 5"}','{"max_tokens":512,"seed":463113774439169,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 5","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(7,'job_066385914f878b623863bef429','tiny-llama','running',503755483189954,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',6,NULL,NULL,NULL,'"line-8-1"','{"topic":"Topic 6","note":"n\u00e9 6"}','{"max_tokens":512,"seed":503755483189954,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 6","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(8,'job_066385914f8798ea8276b37013','tiny-llama','running',847420604380645,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb2ac0fcd320af26f','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998401212699e+09,1.7982751800400166511e+09,NULL,'batch_066385914e9d5022d7c969bec7',7,NULL,NULL,NULL,'"line-9-1"','{"topic":"Topic 7","note":"n\u00e9 7"}','{"max_tokens":512,"seed":847420604380645,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 7","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(9,'job_066385914f879f70ade456743a','tiny-llama','completed',921135084694854,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,1.79827518055500078196e+09,'batch_066385914e9d5022d7c969bec7',8,1,NULL,NULL,'"line-10-1"','{"topic":"Topic 8","note":"n\u00e9 8"}','{"max_tokens":512,"seed":921135084694854,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 8","as_user_turn":true}','{"choices":[{"text":"w9","token_ids":[89,27],"finish_reason":"stop","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":25,"completion_tokens":2,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.21241,"prefill_s":0.001287,"first_token_s":0.213697,"decode_s":0.101718,"total_s":0.315415,"tokens_per_s":9.831073}',NULL);
INSERT INTO "jobs" VALUES(10,'job_066385914f87a8f4b0df71b5ce','tiny-llama','completed',48688135970115,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,1.79827518055500078196e+09,'batch_066385914e9d5022d7c969bec7',9,3,NULL,NULL,'"line-11-1"','{"topic":"Topic 9","note":"n\u00e9 9"}','{"max_tokens":512,"seed":48688135970115,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 9","as_user_turn":true}','{"choices":[{"text":"w9","token_ids":[89,27],"finish_reason":"stop","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":25,"completion_tokens":2,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.41612,"prefill_s":0.001192,"first_token_s":0.417312,"decode_s":0.101891,"total_s":0.519203,"tokens_per_s":9.814424}',NULL);
INSERT INTO "jobs" VALUES(11,'job_066385914f87ae5a0b12959fb1','tiny-llama','running',857045888072319,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,NULL,'batch_066385914e9d5022d7c969bec7',10,NULL,NULL,NULL,'"line-12-1"','{"topic":"Topic 10","note":"n\u00e9 10"}','{"max_tokens":512,"seed":857045888072319,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 10","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(12,'job_066385914f87b4397c56b6762c','tiny-llama','running',709361457773551,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,NULL,'batch_066385914e9d5022d7c969bec7',11,NULL,NULL,NULL,'"line-13-1"','{"topic":"Topic 11","note":"n\u00e9 11"}','{"max_tokens":512,"seed":709361457773551,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 11","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(13,'job_066385914f87baecc5fb1c0e98','tiny-llama','running',13359015461176,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,NULL,'batch_066385914e9d5022d7c969bec7',12,NULL,NULL,NULL,'"line-2-2"','{"topic":"Topic 0","note":"n\u00e9 0"}','{"max_tokens":512,"seed":13359015461176,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 0","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(14,'job_066385914f87c1db9bfa3a4965','tiny-llama','running',468100195175723,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,NULL,'batch_066385914e9d5022d7c969bec7',13,NULL,NULL,NULL,'"line-3-2"','{"topic":"Topic 1","note":"n\u00e9 1"}','{"max_tokens":512,"seed":468100195175723,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 1","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(15,'job_066385914f87c63fa34b4c453a','tiny-llama','running',968093688913370,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,NULL,'batch_066385914e9d5022d7c969bec7',14,NULL,NULL,NULL,'"line-4-2"','{"topic":"Topic 2","note":"n\u00e9 2"}','{"max_tokens":512,"seed":968093688913370,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 2","as_user_turn":true}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(16,'job_066385914f87ccd5b5a988deee','tiny-llama','running',923371369579480,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','066385914fb8a27cb16266172b','worker_066385914872148fffb283b350','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517997399425504e+09,1.79827517998501801494e+09,1.79827518007200217245e+09,NULL,'batch_066385914e9d5022d7c969bec7',15,NULL,NULL,NULL,'"line-5-2"','{"topic":"Topic 3","note":"n\u00e9 3"}','{"max_tokens":512,"seed":923371369579480,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 3","as_user_turn":true}',NULL,NULL,NULL);
CREATE TABLE models (
	name TEXT NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "models" VALUES('tiny-llama',2048,1.79827517958699178695e+09);
CREATE TABLE totals (
	name TEXT NOT NULL, 
	value DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "totals" VALUES('queue_s:0.25',2.0);
INSERT INTO "totals" VALUES('queue_s:sum',8.40676999999999896573e-01);
INSERT INTO "totals" VALUES('first_token_s:0.25',2.0);
INSERT INTO "totals" VALUES('first_token_s:sum',0.844589);
INSERT INTO "totals" VALUES('total_s:0.5',2.0);
INSERT INTO "totals" VALUES('total_s:sum',1.25184700000000015407e+00);
INSERT INTO "totals" VALUES('queue_s:0.5',1.0);
INSERT INTO "totals" VALUES('first_token_s:0.5',1.0);
INSERT INTO "totals" VALUES('total_s:1',1.0);
INSERT INTO "totals" VALUES('completed',3.0);
INSERT INTO "totals" VALUES('prompt_tokens',75.0);
INSERT INTO "totals" VALUES('completion_tokens',7.0);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	hostname TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	cpus TEXT NOT NULL, 
	model TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	precision TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	max_batch INTEGER NOT NULL, 
	notices TEXT NOT NULL, 
	load TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	lease_expires_at DOUBLE NOT NULL, 
	missed_at DOUBLE, 
	lone_job_id TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('worker_066385914872148fffb283b350','host',5175,'[0]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":0,"waiting":2,"kv_pages_used":0,"kv_pages_total":65536,"generated_tokens":0,"prefilled_tokens":0,"preemptions":0,"steps":0,"tokens_per_s":0.0}',1.798275179585985899e+09,1.79827518304800033572e+09,NULL,NULL);
INSERT INTO "workers" VALUES('worker_066385914f3d5e2804df3bf83b','host',5179,'[1]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":0,"waiting":0,"kv_pages_used":0,"kv_pages_total":65536,"generated_tokens":0,"prefilled_tokens":0,"preemptions":0,"steps":0,"tokens_per_s":0.0}',1.79827518005598926539e+09,1.79827518255598926538e+09,NULL,NULL);
CREATE INDEX batches_by_status ON batches (status);
CREATE INDEX ix_idempotency_keys_created_at ON idempotency_keys (created_at);
CREATE INDEX jobs_by_end_state ON jobs (batch_id, state, finish_seq) WHERE finish_seq IS NOT NULL;
CREATE INDEX jobs_by_error ON jobs (batch_id, error_code, finish_seq) WHERE error_code IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_finish ON jobs (batch_id, finish_seq) WHERE finish_seq IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_row ON jobs (batch_id, row_index) WHERE batch_id IS NOT NULL;
CREATE INDEX jobs_by_verdict ON jobs (batch_id, verdict, finish_seq) WHERE verdict IS NOT NULL;
CREATE INDEX jobs_pending ON jobs (batch_id, row_index) WHERE state = 'pending';
CREATE INDEX jobs_rescued ON jobs (number) WHERE rescued AND finished_at IS NULL;
CREATE INDEX jobs_running ON jobs (worker_id) WHERE state = 'running';
CREATE INDEX jobs_sent ON jobs (sent_at) WHERE state = 'sent';
CREATE INDEX jobs_single ON jobs (number) WHERE batch_id IS NULL;
CREATE INDEX jobs_single_by_end ON jobs (finished_at) WHERE batch_id IS NULL;
COMMIT;
