(def (range from to)
  (if (< from to) (cons from (range (+ from 1) to)) nil))

(def (sum list)
  (let total 0
    (while list
      (set total (+ total (first list)))
      (set list (rest list)))
    total))

; The list 50 ... 99, 0 ... 49 is sorted, and then the first ten are taken: 0 + ... + 9 = 45.
(def (insert n list)
  (if list
    (if (< n (first list)) (cons n list) (cons (first list) (insert n (rest list))))
    (cons n nil)))
(def (sort list sorted)
  (if list (sort (rest list) (insert (first list) sorted)) sorted))
(def (take n list)
  (if (< 0 n) (cons (first list) (take (+ n -1) (rest list))) nil))
(def (sorting)
  (sum (take 10 (sort (range 0 50) (sort (range 50 100) nil)))))

; One long call, whose list lives in a root while the loop changes tier: 55 + 20000 * 3 = 60055.
(def (looping)
  (let kept (range 1 11)
    (let total 0
      (let trips 0
        (while (< trips 20000)
          (set total (+ total (sum (cons 1 (cons 2 nil)))))
          (set trips (+ trips 1))))
      (+ (sum kept) total))))

; Throws the list 1 ... depth from that many calls down.
(def (dive depth list)
  (if (< 0 depth) (cons list (dive (+ depth -1) (cons depth list))) (throw list)))

; The inner handler adds 100 to 1 ... 10 and throws again, and the outer adds the list that was changed in the body.
; Each trip gives 1000 + 155 + 7, and then 6 from a handler that is not needed.
(def (catching)
  (let total 0
    (let trips 0
      (while (< trips 100)
        (let changed nil
          (set total (+ total (sum
            (cons 1000
              (try
                (try
                  (let unused (set changed (range 3 5)) (dive 10 nil))
                  catch inner (throw (cons 100 inner)))
                catch outer (cons (sum changed) outer)))))))
        (set total (+ total (try (sum (range 1 4)) catch never 0)))
        (set trips (+ trips 1))))
    total))

; Looping allocates 40010 pairs, and so collects as often.
(def (main)
  (print (looping))
  (print (collections))
  (print (sorting))
  (print (catching)))
