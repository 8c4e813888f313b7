"""Every name and pattern by which tlbandit recognises a column, an event or a placeholder.

A name only proposes a role. `replay.schema` checks the proposal against the column's values, and asks the user where
those leave it open. Unless a comment says otherwise, names are compared as `plain` normalises them, a list has its best
match first, and a pattern must match in full.
"""

import re
import unicodedata


def plain(name: str) -> str:
    """Return a name normalised for comparison: in lower case, and without accents, spaces or punctuation.

    A RecBole type suffix such as `:token` is dropped. A name with no letter or digit is only stripped of whitespace.
    """
    untyped = re.sub(r":(token|float)(_seq)?$", "", name.strip())
    folded = unicodedata.normalize("NFKD", untyped).casefold()
    return re.sub(r"[\W_]", "", folded) or name.strip()


def last_part(name: str) -> str:
    """Return the normalised last part of a nested column's name, such as "itemid" for `properties.item_id`."""
    return plain(name.strip().rstrip(".").rpartition(".")[2])


def _words(text: str) -> list[str]:
    """Return the words of a text as a list."""
    return text.split()


def _pattern(*alternatives: str) -> re.Pattern[str]:
    """Return a pattern that matches any of the alternatives."""
    return re.compile("|".join(alternatives))


# Columns that have a role in a table's header

_ITEM_WORDS = _words("item movie product article artist book track song content ad arm")
_MORE_ITEM_WORDS = _words("video news post offer banner creative game anime recipe")
_USER_WORDS = _words("user customer visitor member")

# These name a list of items, or the ID within a list of records.
ITEM_LISTS = _words("itemsid productsid impressionsid items itemids products productids skus")
# An ad report may count several kinds of click, and only the user knows which one is the reward.
KINDS_OF_CLICK = _words("linkclicks inlinelinkclicks outboundclicks urlclicks clicksall")

USUAL_NAMES = {
    "user": [
        *(word + ending for word in _USER_WORDS for ending in ("", "id")),
        *_words("uid userpseudoid anonymousid distinctid clientid reviewerid domainuserid"),
    ],
    "item": [
        "item",
        *(word + "id" for word in _ITEM_WORDS),
        *_words("sku asin isbn"),
        *_ITEM_WORDS[1:],
        *(word + "id" for word in _MORE_ITEM_WORDS),
        *_words("stockcode adgroupadadid adname creativename bannername toppages topqueries"),
        *ITEM_LISTS,
    ],
    "rating": _words("rating ratings stars bookrating"),
    "time": _words("time timestamp datetime date ts createdat eventtime eventtimestamp day"),
    "click": [
        *_words("click clicked isclick isclicked clicks reward hasclicked wasclicked didclick"),
        *_words("clickcount numclicks totalclicks metricsclicks klicks clics cliques"),
        *KINDS_OF_CLICK,
    ],
    "impressions": [
        *_words("impressions impr imps impressioncount numimpressions totalimpressions metricsimpressions"),
        *_words("impressionen impresiones impressoes"),
    ],
    "propensity": _words("propensity propensityscore pscore actionprob actionprobability loggingprobability"),
    "position": _words("position pos slot rank itemlistindex listposition itemposition"),
    "event": _words("event eventtype eventname"),
    "request": _words("requestid impressionid decisionid recommendationid attributiontoken auctionid"),
    "title": _words("title name movietitle productname itemname booktitle itemtitle producttitle"),
    "category": _words("category categories genres genre itemcategory productcategory"),
    "text": _words("text synopsis description overview plot summary"),
    "tags": _words("tags tag keywords"),
    "probability": _words("probability prob share"),
}

# Columns whose role needs their values as well

SESSIONS = _words("session sessionid")
PAGES = ["pageid", *USUAL_NAMES["request"]]
CANDIDATES = _words("candidates candidateitems candidateids")
BINARY_OUTCOMES = _words("response label outcome converted isconverted conversion")
OTHER_REWARDS = [*USUAL_NAMES["click"], *BINARY_OUTCOMES, *_words("purchase purchased bought revenue")]
EVENT_TYPES = _words(
    "action actiontype behavior behaviortype behaviour interaction interactiontype type transactiontype"
)
IMPRESSION_COUNTS = _words("views shows shown displays trials exposures")
ROW_COUNTS = _words("count n cnt rows freq frequency")
PROBABILITIES = _words("probability prob p")
SPLITS_OF_CLICKS = _words("clicktype conversionaction actiontype")
MATRIX_USERS = [*USUAL_NAMES["user"], "id", "name"]
# A column with one of the first names holds an A/B test's variants, and one with any of the second may.
VARIANTS = [
    "variant",
    *(
        test + part
        for test in _words("ab abtest test exp experiment treatment")
        for part in _words("variant variation group bucket arm cell")
    ),
    *_words("abtest variation bucket treatment"),
]
LIKE_VARIANTS = [
    *VARIANTS,
    *_words("variantname variantid variantkey variationname variationid arm group cell condition branch assignment"),
    *_words("experiment test version ranker algorithm algo model"),
]
# In a test's table without an item, these name what was tested, its number of participants, and their rewards.
TESTED_THINGS = _words("headline subject subjectline title creative banner message option name")
PARTICIPANTS = _words(
    "visitors uniquevisitors users totalusers activeusers participants recipients sends sent sessions"
)
CONVERSIONS = _words("conversions uniqueconversions keyevents successes purchases orders signups opens uniqueopens")
# In a test's summed counts, these name a stretch of time. The second names the test itself.
PERIODS = _words("day nthday daynumber weekday dayofweek week nthweek month period phase round batch wave")
TEST_IDS = _words("experiment experimentid experimentname experimentkey testid testname clickabilitytestid")
HELD_OUT_FLAG = _pattern(r"(is|in)?(control|holdout|holdback)(group)?")  # In such a column, yes is the control.
# These four are cells of a variant. The first are a control wherever they stand, and the others are among variants.
PLAIN_CONTROLS = _words("control controlgroup holdout")
INCUMBENTS = _words(
    "ctrl holdback today production prod baseline current legacy old original existing incumbent champion"
)
OFF = _words("off 0 false no")
CONTROLS = [*PLAIN_CONTROLS, *INCUMBENTS, "default", "a", *OFF]
# An item file's columns with these names bound the item's availability window.
AVAILABILITY = {
    "start": _words("start startdate starttime startsat validfrom availablefrom"),
    "end": _words("end enddate endtime endsat validto validuntil availableuntil expires expiresat"),
}

SAMPLING_WEIGHT = _pattern(r".*(sampl(e|ing)|survey|row|event|downsampl(e|ing))(weights?|wt|factor|interval)")
SAMPLING_RATE = _pattern(r".*sampl(e|ing)(rate|ratio|fraction|prob|probability|pct|percent)|keep(rate|prob)")
OF_NON_CLICKS = _pattern(r".*(neg|nonclick|noclick|unclicked).*")  # Such a weight or rate is not that of the clicks.
ANY_WEIGHT = _pattern(r"weights?|wt|w")
LIKE_A_PROPENSITY = _pattern(r".*(prob|propens|chance).*|pi?")
LIKE_A_PROBABILITY = _pattern(LIKE_A_PROPENSITY.pattern, r".*(score|weight).*")
COUNT_OF_CLICKS = _pattern(r".*(clicks|clickcount)")
COUNT_OF_IMPRESSIONS = _pattern(r".*(impressions|impressioncount)")
LIKE_CANDIDATES = _pattern(r"candidate.*")
CLICKED_ITEMS = _pattern(r".*(click|selected).*")
QUANTITY = _pattern(r".*(quantity|qty).*|units|menge|quantite|cantidad")
SIGNED_AMOUNT = _pattern(r"amount|(net)?sales|revenue|total|linetotal|salesamount|price|unitprice")
UNIT_PRICE = _pattern(r"(item|unit|product)?price(inusd)?")
REFUND_AMOUNT = _pattern(r"itemrefund|(item)?refund(ed)?(value|amount)")
RETURN_FLAG = _pattern(r"(is)?(return(ed)?|refund(ed)?|cancell?ed)|(order|line)?status")
CLICK_TIME = _pattern(r"(first|last)?(click(ed)?|geklickt)(at|on|time|timestamp|ts|date|am)")
AMOUNT = _pattern(r".*(revenue|umsatz|gmv|(order|purchase|conversion|sale)s?(value|amount|total)).*")
POSITION = _pattern(r".*(position|pos|slot|rank|index|idx|order|place|platz)")
VISITOR_ID = _pattern(
    r"(full|ga|hashed|anon|anonymous|web|app|shop|external|unique|domain|network)?"
    r"(user|visitor|customer|member|client|cookie|shopper|person|kunden?)(id|no|nr|num|number|key|uuid|hash)",
    r"cookie|kunde|cust(id|no)|deviceid|browserid",
)

TIME = _pattern(
    r"(impression|shown?|served?|displayed|event|log(ged)?|request(ed)?|view(ed)?|received|occurred|server)"
    r"(at|on|time|timestamp|date|datetime|ts)(utc|ms)?",
    r"(time|timestamp|datetime|ts)(utc|ms)|dt|datum|zeitstempel|fecha|tag|jour",
    r"(collector|derived)tstamp|reportingstarts|datestart|datadate|segmentsdate|startdateinutc|datehour|week|month",
)
# In a table of choices, and not in a log, this is the row's own time.
TIME_OF_A_CHOICE = _pattern(
    r"(order(ed)?|purchased?|bought|transaction|invoice|sale|rat(ed|ing)|review(ed)?|watch(ed)?|play(ed)?|listen(ed)?"
    r"|interaction|click(ed)?|liked|added)(at|on|time|timestamp|date|datetime|ts)(utc|ms)?"
)
TIME_OF_DAY = _pattern(r"(local|utc|event|log|impression)?(time|timeofday|clock)|uhrzeit|zeit|hora|heure|hour")
DAY = _pattern(r".*(dat|day).*")
OTHER_DATE = _pattern(r".*(birth|sign|regist|join|since|first|last|publish|releas|added|start|end|expir|valid).*")

# What a further column of a log may describe

OF_THE_VISITOR = _pattern(
    r"(user|visitor|customer|member|client|loyalty|credit|churn|rfm|lead).*",
    r".*(device|browser|platform|country|region|city|locale|segment|gender).*",
    r"os|age|agegroup|sex|audience|cohort|persona|taste|interest|referrer",
    r"(is)?(member|subscriber|loggedin|signedin|returning|premium|mobile|bot)",
    r".*(consent|adblock).*|(page|screen)(type|kind|template)|(placement|surface|widget)(type|name|id)?",
)
OF_THE_ITEM = _pattern(r"(item|product|article|creative).*|.*(price|discount|stock)|bid|cost")
PART_OF_THE_ITEM = _pattern(
    r"(item|product|article|ad)?(variant|variation|version|creative|sku|asset|image|thumbnail|headline|offer|listing).*"
)
SCORE = _pattern(r".*(score|rank|prediction)")
# A ranker's output has such a name as a candidate's field, and the next as a log's column. A candidate's field that
# tells how it was shown has the third.
PREDICTION = _pattern(r".*(score|predict|prob(ability)?$|expected|estimated).*|pred.*|p(ctr|cvr|click|conv).*")
RANKER_SCORE = _pattern(r"(item|model|ranker|rank(ing)?|relevance|rec\w*|predicted)?score|prediction|p(redicted)?ctr")
OF_THE_PICK = _pattern(
    r"(is|was)?(shown|displayed|selected|chosen|picked|served)|(final)?(position|pos|slot)|propensity"
)
ITEM_LABEL = _pattern(r".*(name|title|label|url|sku|slug|brand|categor).*")
CALENDAR = _pattern(r"hour(ofday)?|weekday|dayofweek|dow|(is)?weekend|daypart|timeofday")
_NOT_OF_THE_PAST = r"(?!.*(past|prev|prior|last|total|lifetime|avg|average|mean|history|before|since))"
FUNNEL_STEP = _pattern(
    _NOT_OF_THE_PAST + r"((is|was|has|did|email|mail|push)?(open(ed|s)?|viewed|viewable|inview|seen|read|delivered)"
    r"|.*(step\d|stage\d|played|hovered|expanded|scrolled|started|completed).*)"
)
AFTER_THE_PICK = _pattern(
    FUNNEL_STEP.pattern,
    _NOT_OF_THE_PAST + r".*(dwell|scroll|timeonpage|timespent|watchtime|watched|readtime|viewtime|addtocart|addedto"
    r"|clicked|clicktime|converted|conversion|purchased|bought|bounce|liked|feedback|engage|after).*",
    r"duration.*",
)
# An item file's column with such a name was counted from outcomes. It is searched for in the name in lower case.
COUNTED_FROM_OUTCOMES = _pattern(
    r"click|(?<![a-z])(ctr|cvr)(?![a-z])|impression|(?<!re)(?<!over)(?<!inter)view(s|ed|count|$)|conversion",
    r"popularity|(?<![a-z])plays|play.?count|(num|n).?ratings|ratings?.?count",
)

# Attributes that a contextual policy or a rule must not take for quantities

# Such an attribute identifies a person or a request, so a policy does not use it.
IDENTIFIER = _pattern(
    r"(user|visitor|customer|member|client|account|person|session|request|decision|page|cookie|anonymous|event)"
    r"(id|uuid|key|name|number)",
    r"user|visitor|customer|session|id|uid|uuid|guid|.*email(address)?|(tele|mobile)?phonenumber|ip|ipaddress",
    r"time|timestamp|ts",
)
# The numbers of such a column are labels. These two are searched for in the name as it is spelt.
CODE = _pattern(r"(?:^|[\W_])(?:id|code|zip|postcode|zipcode|phone)$|(?<=[a-z])(?:Id|ID|Code)$")
ID = _pattern(r"(?i:(^|[\W_])(id|uuid|guid)|^(item|user|sku))$|[a-z](Id|ID)$")

# The name of a log that `tlbandit serve` writes begins with this.
SERVED_LOG = "served-"

# Events of a stream

_THING = r"(item|product|ad|article|content|video|page|screen|detail|pdp)"
IMPRESSION_EVENT = _pattern(
    rf"{_THING}?impressions?|imp|impr|recommended|ranking",
    r"(item|product|ad|recommendation)?(show|shown|display|displayed|served|exposure|exposed|seen)",
    r".*list(view|viewed|shown)|view(ed)?.*list|viewpromotion|promotionviewed",
)
CLICK_EVENT = _pattern(
    rf"({_THING}|list|promotion)?click(s|ed)?{_THING}?", r"tap|tapped|select|selectitem|selectpromotion|selectcontent"
)
# These also fit names such as `impression_failed` and `unsubscribe_click`, so they only count if one event fits.
LIKE_AN_IMPRESSION = _pattern(IMPRESSION_EVENT.pattern, r".*impression.*")
LIKE_A_CLICK = _pattern(CLICK_EVENT.pattern, r".*click.*")
VIEW_EVENT = _pattern(r"(item|product|ad)?view(ed)?")  # It is an impression only if it outnumbers the clicks.
REFUND_EVENT = _pattern(
    r"(order|item|product|purchase|partial(ly)?)?(refund|return|cancell?|cancellation|chargeback)(ed|s)?"
    r"(completed|issued|processed)?"
)
REFUSAL_EVENT = _pattern(
    r".*(refund|return(?!ing)|cancel|chargeback).*",
    r".*(dislike|unlike|skip|remove|hide|dismiss|noclick|notclick|unclick).*",
)
PURCHASE_EVENT = _pattern(r".*(purchase|transaction|ordercomplete|orderplaced).*|order|buy|bought|sale")
CHOICE_EVENT = _pattern(
    PURCHASE_EVENT.pattern,
    rf"{_THING}*view(s|ed)?{_THING}*s?|pv|fav|productadded|add(payment|shipping)info|paymentinfoentered",
    r".*(cart|basket|checkout|order|wishlist|favou?rite|bookmark|conver|review).*",
    rf"{_THING}?(buy|bought|like|rate|rating|play|watch|read|share|download|save|listen|open|comment|follow|install)"
    r"(e?d|s)?",
)
# A stream may come as one file for each of these events, which is then a word in the file's name.
EVENT_IN_FILE_NAME = _pattern(r"impression|click")

# Cells, which are compared in lower case but are not otherwise normalised

PLACEHOLDER = _pattern(
    r"|-+|\?|n/?a|#n/a|<na>|nan|null|\\n|nil|none|undefined|unknown|anon|anonymous|guest|\(not set\)|0[0-]{30,}"
)
BLANK = _pattern("|-+|[\u2013\u2014]", r"na|n/a|<na>|nan|null|none|\\n")  # A report writes these for "no figure".
NO_VARIANT = _pattern(r"|-+|n/a|<na>|nan|null|\\n|undefined|\(not set\)")
NO_SUCH_TIME = _pattern(r"nat|-1(\.0)?|(1970-01-01|0000-00-00|0001-01-01|1900-01-01).*")
NOT_SET = _pattern(r"\(not set\)")  # GA4 writes this for the item of an event that has none, such as a promotion.
ROUNDED_ID = _pattern(r"\d[.,]\d{1,5}e\+[12]\d")  # A spreadsheet shows a long number so, and saves it as it shows it.
NOT_FOUND = _pattern("#n/a")
SPREADSHEET_ERROR = _pattern(r"#(ref!|div/0!|name\?|null!|num!|value!|spill!|calc!)")
_TOTAL_WORD = r"(?:(?:grand |sub-? ?)?totals?|totaal|totale|summe|gesamt(?:ergebnis|summe)?|итого|合計|总计)"
# The first pattern can hardly be an item's name. The second may be one, as "Total Recall" and "All Stars" are.
TOTAL = _pattern(f"{_TOTAL_WORD}(?: ?[:(].*| [-\u2013\u2014] .*)?")
LIKE_A_TOTAL = _pattern(rf"{_TOTAL_WORD}\b.*|.*\b{_TOTAL_WORD}|\(?all\b.*|results from .*|sum|summary|overall")
TRUE = _words("1 1.0 1,0 1.00 1,00 true t yes y wahr vrai verdadero verdadeiro ja oui si sí sì sim tak evet да 是")
FALSE = _words("0 0.0 0,0 0.00 0,00 false f no n falsch faux falso nein nee nej non não nao nie hayır нет 否")  # noqa: RUF001
