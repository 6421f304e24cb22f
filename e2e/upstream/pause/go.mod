module capstan.test/upstream/pause

go 1.26.0
