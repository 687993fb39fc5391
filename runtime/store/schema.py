"""The tables of format 3. `sqlite3 night.sqlite .schema` shows them with these comments."""

FORMAT = 3
APPLICATION_ID = int.from_bytes(b"pstn", "big")
ADDED_IN_3: dict[str, tuple[str, ...]] = {
    "traps": ("latitude", "longitude"),
    "settings": ("detector",),
    "trap_visits": ("continued_as",),
    "crops": ("embedding",),
    "identifications": ("is_insect", "decision"),
    "decisions": (),
    "preview": (),
}
"""The columns that format 2 lacks. A table that is new has none listed."""

COUNTING_IDENTIFICATION = """(
    SELECT id FROM identifications WHERE visit = {visit}
    AND (decision IS NULL OR NOT EXISTS (SELECT 1 FROM decisions WHERE undoes = decision))
    ORDER BY person IS NOT NULL DESC, iif(person IS NULL, NULL, time) DESC, id DESC LIMIT 1
)"""
"""A person's latest that was not undone, else the latest model's."""
LATEST_OF_A_MODEL = "(SELECT max(id) FROM identifications WHERE visit = {visit} AND person IS NULL)"

SCHEMA = f"""
CREATE TABLE traps (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    timezone TEXT NOT NULL,
    is_named INTEGER NOT NULL,  -- by a person, and not after a folder
    latitude REAL,              -- from season.toml. A report gives it only with a deployment file.
    longitude REAL,
    checksum INTEGER            -- here and below: of the row's other columns, so that damage shows
);
CREATE TABLE models (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL,       -- of the weights and the noise, whatever the bundle's path or precision
    name TEXT NOT NULL,
    classes TEXT NOT NULL,      -- JSON
    species TEXT,               -- JSON: the classes that a species list allowed
    taxonomy TEXT,              -- JSON: for each class its species, genus, family and gbif_key
    checksum INTEGER
);
CREATE TABLE settings (
    id INTEGER PRIMARY KEY,
    model INTEGER NOT NULL REFERENCES models,
    timezone TEXT NOT NULL,
    region_x REAL NOT NULL, region_y REAL NOT NULL, region_width REAL NOT NULL, region_height REAL NOT NULL,
    min_size REAL NOT NULL,
    time_from TEXT NOT NULL,
    video_clock TEXT NOT NULL,
    sheet_width_mm REAL,
    detector TEXT,              -- the digest of a learned one; NULL for the sheet detector
    checksum INTEGER
);
CREATE TABLE trap_frames (
    id INTEGER PRIMARY KEY,     -- in the order of reading
    key TEXT UNIQUE,            -- by which a later run knows it; NULL from a camera
    kind TEXT NOT NULL,         -- image, video or camera
    source TEXT NOT NULL,       -- the path as it was given, or the camera without its password
    position INTEGER NOT NULL,  -- in its video, or in one run of its camera
    frame_rate REAL,            -- of a video
    time TEXT,                  -- ISO 8601 with the zone's offset
    seconds REAL,               -- the same since 1970, to sort and subtract by
    time_source TEXT,           -- exif, filename, video, sequence or clock
    night TEXT,                 -- the date of the noon before
    width INTEGER,
    height INTEGER,
    health TEXT NOT NULL,       -- space-separated: dark blown_out blurred damaged frozen gap resized clock
    error TEXT,                 -- why it could not be read, or why the camera was lost
    trap INTEGER NOT NULL REFERENCES traps,
    settings INTEGER NOT NULL REFERENCES settings,
    folder TEXT NOT NULL,       -- the file's, absolute; or the camera
    kept TEXT,                  -- where --keep-frames saved it
    fingerprint INTEGER,        -- of its pixels
    unchanged TEXT,             -- JSON: boxes of open visits whose picture was still there
    checksum INTEGER
);
CREATE INDEX frames_by_night ON trap_frames (trap, night, seconds);
CREATE INDEX frames_by_folder ON trap_frames (folder, trap);
CREATE INDEX failed_frames ON trap_frames (source) WHERE error NOT NULL;
CREATE TABLE trap_visits (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL,          -- unique across databases
    trap INTEGER NOT NULL REFERENCES traps,
    joined_to INTEGER REFERENCES trap_visits,  -- where late frames or a person showed it to be a part of another
    continued_as INTEGER REFERENCES trap_visits,  -- where a person split it, and its later part got a new id
    checksum INTEGER
);
CREATE INDEX visits_by_uid ON trap_visits (uid);
CREATE INDEX joined_visits ON trap_visits (joined_to) WHERE joined_to NOT NULL;
CREATE TABLE trap_detections (
    frame INTEGER NOT NULL REFERENCES trap_frames,
    number INTEGER NOT NULL,
    visit INTEGER REFERENCES trap_visits,  -- NULL if it is not counted
    x REAL NOT NULL, y REAL NOT NULL, width REAL NOT NULL, height REAL NOT NULL,
    score REAL NOT NULL,        -- the detector's
    angle REAL NOT NULL,
    size REAL, red REAL, green REAL, blue REAL,  -- its appearance, by which it can be linked again
    checksum INTEGER,
    PRIMARY KEY (frame, number)
) WITHOUT ROWID;
CREATE INDEX detections_of_visit ON trap_detections (visit);
CREATE TABLE crops (
    visit INTEGER NOT NULL REFERENCES trap_visits,
    place INTEGER NOT NULL,     -- 0 is the best
    frame INTEGER NOT NULL REFERENCES trap_frames,
    number INTEGER NOT NULL,
    picture BLOB NOT NULL,      -- 24 by 24, grey
    angle REAL NOT NULL,        -- degrees counter-clockwise from upright
    label TEXT,                 -- the best candidate for this crop alone
    worth REAL NOT NULL,        -- 1 if whole, alone and from a sound frame
    sharpness REAL NOT NULL,
    side INTEGER,               -- in the frame's pixels
    length_mm REAL,             -- along the body's axis; NULL without --sheet-width-mm, or if cut or crowded
    embedding BLOB,             -- 4 bytes that name the model, then float16: near for insects that look alike
    checksum INTEGER,
    jpeg BLOB NOT NULL,         -- square, as the insect lay
    PRIMARY KEY (visit, place)
);
CREATE TABLE identifications (
    id INTEGER PRIMARY KEY,
    visit INTEGER NOT NULL REFERENCES trap_visits,
    label TEXT,                 -- the class; NULL if no species is stated
    taxon TEXT,                 -- the scientific name; NULL for unknown, or where the label says it all
    rank TEXT,                  -- of the taxon: species, genus or family
    is_moth INTEGER,            -- 0 for a fly, a beetle or dirt; NULL if the model or person did not say
    confidence REAL NOT NULL,
    top TEXT NOT NULL,          -- JSON: [{{"label", "probability"}}], best first
    model INTEGER REFERENCES models,
    person TEXT,
    time TEXT,                  -- ISO 8601; NULL from format 1
    is_insect INTEGER,          -- 0 where a person saw a stain or a screw. No report counts it.
    decision INTEGER REFERENCES decisions,
    checksum INTEGER,
    CHECK ((model IS NULL) != (person IS NULL))
);
CREATE INDEX identifications_of_visit ON identifications (visit, person IS NOT NULL, id);
CREATE INDEX identifications_of_decision ON identifications (decision) WHERE decision NOT NULL;
CREATE TABLE decisions (        -- what people did in pstn-review. None is changed or deleted.
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,   -- the same in every copy of the database
    person TEXT NOT NULL,
    time TEXT NOT NULL,
    kind TEXT NOT NULL,         -- name, join, split, audit or undo
    action TEXT NOT NULL,       -- JSON: what was asked, with visits by uid
    moves TEXT,                 -- JSON: the detections that a join or a split moved
    undoes INTEGER REFERENCES decisions,
    checksum INTEGER
);
CREATE INDEX undone_decisions ON decisions (undoes) WHERE undoes NOT NULL;
CREATE INDEX decisions_by_kind ON decisions (kind);
CREATE TRIGGER identifications_are_not_changed BEFORE UPDATE ON identifications
BEGIN SELECT raise(ABORT, 'an identification is never changed: add another'); END;
CREATE TRIGGER identifications_are_not_deleted BEFORE DELETE ON identifications
BEGIN SELECT raise(ABORT, 'an identification is never deleted: add another'); END;
CREATE TABLE progress (         -- what a run needs in order to continue a night, as MessagePack
    trap INTEGER NOT NULL REFERENCES traps,
    night TEXT NOT NULL,        -- empty for frames without a time
    part TEXT NOT NULL,         -- tracks, looks, search, searched picture, clock, or late: not yet linked in
    state BLOB NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (trap, night, part)
);
CREATE TABLE heartbeat (        -- of the latest run
    id INTEGER PRIMARY KEY CHECK (id = 1),
    json TEXT NOT NULL
);
CREATE TABLE preview (          -- a camera's newest frame, for pstn-review's live page
    id INTEGER PRIMARY KEY CHECK (id = 1),
    wanted_until REAL,          -- seconds since 1970. Until then each frame is put here.
    json TEXT,
    whole BLOB,                 -- JPEG, reduced
    detail BLOB                 -- JPEG, of a part at the camera's resolution
);

-- For people's queries. Their columns never change.
CREATE VIEW frames AS
SELECT id, key, kind, source, position, frame_rate, time, seconds, time_source, night, width, height, health, error
FROM trap_frames;
CREATE VIEW detections AS
SELECT frame, visit, x, y, width, height, score, angle FROM trap_detections WHERE visit NOT NULL;
CREATE VIEW visits AS
SELECT v.id, i.label, i.confidence, i.top, c.frame AS crop_frame, c.angle AS crop_angle, c.jpeg AS crop
FROM trap_visits AS v
CROSS JOIN identifications AS i ON i.id = {COUNTING_IDENTIFICATION.format(visit="v.id")}
CROSS JOIN crops AS c ON c.visit = v.id AND c.place = 0
WHERE v.joined_to IS NULL;
CREATE VIEW setup AS            -- the latest settings
SELECT json_object(
    'model', digest, 'model_name', name, 'classes', json(classes), 'species', json(species), 'timezone', timezone,
    'flags', printf('--region %s,%s,%s,%s --min-size %s --time-from %s',
                    region_x, region_y, region_width, region_height, min_size, time_from)
) AS json FROM settings JOIN models ON models.id = model ORDER BY settings.id DESC LIMIT 1;
CREATE TRIGGER a_correction_is_an_identification INSTEAD OF UPDATE OF label, confidence, top ON visits
BEGIN
    INSERT INTO identifications (visit, label, confidence, top, person, time)
    VALUES (old.id, new.label, new.confidence, new.top, 'SQL', strftime('%Y-%m-%dT%H:%M:%S+00:00'));
END;
"""
